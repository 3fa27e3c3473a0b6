from onnx_matrix._cli import main

main()
