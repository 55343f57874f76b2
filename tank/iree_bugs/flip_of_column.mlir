func.func @forward(%arg0: !torch.vtensor<[2,5,1],f32>) -> !torch.vtensor<[2,1],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %int-4 = torch.constant.int -4
  %0 = torch.aten.select.int %arg0, %int1, %int-4 : !torch.vtensor<[2,5,1],f32>, !torch.int, !torch.int -> !torch.vtensor<[2,1],f32>
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %2 = torch.aten.flip %0, %1 : !torch.vtensor<[2,1],f32>, !torch.list<int> -> !torch.vtensor<[2,1],f32>
  return %2 : !torch.vtensor<[2,1],f32>
}
