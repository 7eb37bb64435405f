# v2.yaml, tuned for 80 GB cards. The first steps compile, which takes minutes, and so does the
# first step after low_resolution_steps.
base: v2.yaml
log_dir: runs/moge-fast
mixed_precision: bf16
compile: true
checkpoint_activations: false
batch_size: 8 # what fits at 3,600 tokens and a megapixel
lower_batch_size: true # over 16 GPUs share the paper's 128 images
augment: {approximate: true} # or 14 cores could not feed a card
