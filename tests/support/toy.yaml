n_total_epoch: 4
minibatch_per_epoch: 5
batch_size: 4
base_lr: 1e-2
log_every: 2
num_workers: 0
device: cpu
