"""The named ops of a Program, as the frontend and the compiler both know them. No PyTorch."""
