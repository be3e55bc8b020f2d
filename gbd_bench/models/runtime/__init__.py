"""Select the device, and provide fast inference kernels."""
