"""A folder of ONNX graphs, and how ONNX Runtime calls them: in a race, or where the folder is deployed."""
