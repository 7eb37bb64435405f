# depth_anything_indoor.yaml, tuned for 80 GB cards. The first step compiles, which takes minutes.
# These keys suit the other recipes too: change the base.
base: depth_anything_indoor.yaml
log_dir: runs/zoedepth-fast
mixed_precision: bf16
compile: true
batch_size: 16
lower_batch_size: true # several GPUs share the paper's 16 images
