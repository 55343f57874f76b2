func.func @forward(%arg0: !torch.vtensor<[2,2,2],f32>, %arg1: !torch.vtensor<[2],si64>) -> !torch.vtensor<[2,2,2],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %none = torch.constant.none
  %none_0 = torch.constant.none
  %0 = torch.prim.ListConstruct %none, %none_0, %arg1 : (!torch.none, !torch.none, !torch.vtensor<[2],si64>) -> !torch.list<optional<vtensor>>
  %false = torch.constant.bool false
  %1 = torch.aten.index_put %arg0, %0, %arg0, %false : !torch.vtensor<[2,2,2],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[2,2,2],f32>, !torch.bool -> !torch.vtensor<[2,2,2],f32>
  return %1 : !torch.vtensor<[2,2,2],f32>
}
