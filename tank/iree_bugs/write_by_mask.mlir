func.func @forward(%arg0: !torch.vtensor<[2,1],i1>, %arg1: !torch.vtensor<[2,1],si16>, %arg2: !torch.vtensor<[],si16>) -> !torch.vtensor<[2,1],si16> attributes {torch.assume_strict_symbolic_shapes} {
  %0 = torch.prim.ListConstruct %arg0 : (!torch.vtensor<[2,1],i1>) -> !torch.list<optional<vtensor>>
  %false = torch.constant.bool false
  %1 = torch.aten.index_put %arg1, %0, %arg2, %false : !torch.vtensor<[2,1],si16>, !torch.list<optional<vtensor>>, !torch.vtensor<[],si16>, !torch.bool -> !torch.vtensor<[2,1],si16>
  return %1 : !torch.vtensor<[2,1],si16>
}
