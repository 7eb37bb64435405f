# Depth Anything's metric model on KITTI. Unlike ZoeD_K it keeps the softplus head.
base: zoed_k.yaml
log_dir: runs/depth-anything-outdoor
pretrained: depth_anything_vitl14
head: softplus
lr_scale: {encoder: 0.02, position: 0.02, decoder: 0.02}
