# paper.yaml, tuned for 80 GB cards. The first step compiles, which takes minutes.
base: paper.yaml
log_dir: runs/crestereo-fast
mixed_precision: bf16
compile: true
batch_size: 16
lower_batch_size: true # several GPUs share the paper's 16 pairs
