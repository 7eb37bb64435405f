# dis5k.yaml, tuned for 80 GB cards. The first step compiles, which takes minutes.
base: dis5k.yaml
log_dir: runs/birefnet-fast
mixed_precision: bf16
compile: true
checkpoint_activations: false
batch_size: 8 # as on each of the authors' GPUs
lower_batch_size: true # over two GPUs share the recipe's 16 images
