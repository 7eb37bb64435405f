# Any foreground. The authors train on every set that they have and do not test on.
base: dis5k.yaml
log_dir: runs/birefnet-general
training_data_path: data/General/train # all the sets below it
validation_data_path: data/General/DIS-VD+TE-P3M-500-NP
n_total_epoch: 200
base_lr: 1.414e-5
loss: {mae: 100, late_epochs: 20}
