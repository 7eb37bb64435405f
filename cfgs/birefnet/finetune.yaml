# A published model on your own pairs, sized for one 24 GB GPU.
#   python -m methods.birefnet check my/pairs --out out/check
#   python train_birefnet.py cfgs/birefnet/finetune.yaml training_data_path=my/pairs
# To keep it good at other things, mix in general data: a list of sources, with weights.
log_dir: runs/birefnet-finetune
training_data_path: data/my_pairs # image/ and mask/, or a list file

pretrained: ZhengPeng7/BiRefNet # or BiRefNet_lite; for mattes BiRefNet-matting, with loss.iou=0
loss: {mae: 100, late_epochs: 0}
hold_statistics: true # two images would give worse statistics than the weights have
score_hce: false

n_total_epoch: 20
minibatch_per_epoch: 50
batch_size: 2
total_batch_size: 8
num_workers: null  # by the cores that each process has
base_lr: 1.0e-5
schedule: {kind: warmup_const_decay}
mixed_precision: true
checkpoint_activations: true
early_stop: 6
keep_last: 1
