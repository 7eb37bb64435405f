# From scratch on two CPU cores: built-in scenes and three real ones.
base: ../mvsplat.yaml
log_dir: runs/mvsplat-few-scenes
training_data_path:
  - {path: builtin, weight: 4}
  - {path: data/re10k/test/60cdf39cb705f61b.txt, weight: 2, gap: [4, 7]}
  - {path: data/ngp_fox, weight: 1, gap: [2, 3]}
  - {path: data/colmap_bust, weight: 1, gap: [2, 2]}
validation_data_path: builtin
image_height: 48
image_width: 48
minibatch_per_epoch: 250
num_workers: 0
