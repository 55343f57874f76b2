func.func @forward(%arg0: !torch.vtensor<[2,1,2,2],i1>) -> !torch.vtensor<[2,1,2,2],i1> attributes {torch.assume_strict_symbolic_shapes} {
  %int3 = torch.constant.int 3
  %true = torch.constant.bool true
  %values, %indices = torch.aten.sort %arg0, %int3, %true : !torch.vtensor<[2,1,2,2],i1>, !torch.int, !torch.bool -> !torch.vtensor<[2,1,2,2],i1>, !torch.vtensor<[2,1,2,2],si64>
  return %values : !torch.vtensor<[2,1,2,2],i1>
}
