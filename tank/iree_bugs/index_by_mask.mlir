func.func @forward(%arg0: !torch.vtensor<[2,1],i1>, %arg1: !torch.vtensor<[2,1],f32>) -> !torch.vtensor<[?],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %0 = torch.prim.ListConstruct %arg0 : (!torch.vtensor<[2,1],i1>) -> !torch.list<optional<vtensor>>
  %1 = torch.aten.index.Tensor %arg1, %0 : !torch.vtensor<[2,1],f32>, !torch.list<optional<vtensor>> -> !torch.vtensor<[?],f32>
  return %1 : !torch.vtensor<[?],f32>
}
