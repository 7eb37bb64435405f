# mvsplat_re10k.yaml, tuned for 80 GB cards. The first step compiles, which takes minutes.
# Install gsplat: the plain rasteriser would take most of a step.
base: mvsplat_re10k.yaml
log_dir: runs/mvsplat-fast
mixed_precision: bf16
compile: true
batch_size: 16
lower_batch_size: true # several GPUs share the recipe's 16 scenes
