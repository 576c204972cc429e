"""Random PyTorch programs, run through fusec.export and the backend and compared with eager."""

import os

# Importing Dynamo may ask for a GPU. The usual check starts CUDA, which a forked worker then lacks.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
