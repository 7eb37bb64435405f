# MVSplat on ACID.
base: mvsplat_re10k.yaml
log_dir: runs/mvsplat-acid
training_data_path: data/acid
validation_data_path: {path: data/acid, evaluation_index: data/evaluation_index_acid.json}
