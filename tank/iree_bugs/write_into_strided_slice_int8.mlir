func.func @forward(%arg0: !torch.vtensor<[1,1,1,1,7],si8>, %arg1: !torch.vtensor<[1,1,1,1,1],si8>) -> !torch.vtensor<[1,1,1,1,7],si8> attributes {torch.assume_strict_symbolic_shapes} {
  %int-5 = torch.constant.int -5
  %int4 = torch.constant.int 4
  %int3 = torch.constant.int 3
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %int2 = torch.constant.int 2
  %0 = torch.aten.slice.Tensor %arg0, %int2, %int0, %int1, %int3 : !torch.vtensor<[1,1,1,1,7],si8>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[1,1,1,1,7],si8>
  %1 = torch.aten.slice_scatter %0, %arg1, %int4, %int-5, %int4, %int2 : !torch.vtensor<[1,1,1,1,7],si8>, !torch.vtensor<[1,1,1,1,1],si8>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[1,1,1,1,7],si8>
  return %1 : !torch.vtensor<[1,1,1,1,7],si8>
}
