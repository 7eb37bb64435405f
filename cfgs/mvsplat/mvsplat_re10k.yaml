# MVSplat on RealEstate10K's .torch chunks. The other keys' defaults are this recipe; its authors
# had 14 scenes a step, and their gap of 25 to 45 frames has one value at a time.
log_dir: runs/mvsplat-re10k
start: {mvdepth: weights/gmdepth-scale1-resumeflowthings-scannet-5d9d7964.pth} # UniMatch's
training_data_path: data/re10k
validation_data_path: {path: data/re10k, evaluation_index: data/evaluation_index_re10k.json}
quick_scenes: 100
full_every: 50
batch_size: 2
total_batch_size: 16
num_workers: null  # by the cores that each process has
keep_last: 2
