"""Training the Mamba U-Net and the DenseNet; calibrating and scoring the lesion models together."""
