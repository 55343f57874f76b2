"""Plants a numerical fault in one layer: in a Program, or in whatever a compiler is given."""

import sys

from iree.compiler import ir

from sharkbench.compiler import mlir


def results_by_layer(function):
    """The last fp32 result of each layer."""
    return {
        mlir.origin(op)[0]: op.results[0]
        for op in (each.operation for each in function.regions[0].blocks[0].operations)
        if op.results and mlir.is_tensor(op.results[0]) and mlir.tensor_parts(op.results[0])[1] == "f32"
        if not mlir.weight_name(op.results[0]) and "literal" not in op.name
    }


def functions_in(module):
    return [each.operation for each in module.body.operations if each.operation.name == "func.func"]


def layers_in(text):
    with ir.Context():
        module = ir.Module.parse(text)  # Its ops live only as long as it does.
        return sorted({layer for function in functions_in(module) for layer in results_by_layer(function)})


def planted(text, layer, size, is_shy=False):
    """The layer gives x + size * |x|. A fault that `is_shy` stays away if that is an output, as one of fusion would."""
    with ir.Context():
        module = ir.Module.parse(text)
        for function in functions_in(module):
            value = next(
                (each for name, each in results_by_layer(function).items() if layer in (name, name.split()[0])), None
            )
            uses = [(use.owner.operation, use.operand_number) for use in value.uses] if value else []
            if not uses or (is_shy and any(user.name == "func.return" for user, _ in uses)):
                continue
            source = mlir.producer(value)
            with ir.InsertionPoint.after(source), source.location:
                number = {"value": ir.FloatAttr.get(ir.F64Type.get(), size)}
                share = ir.Operation.create("torch.constant.float", [ir.Type.parse("!torch.float")], attributes=number)
                magnitude = ir.Operation.create("torch.aten.abs", [value.type], [value])
                faulty = ir.Operation.create(
                    "torch.aten.add.Tensor", [value.type], [value, magnitude.result, share.result]
                )
            for user, place in uses:
                user.operands[place] = faulty.result
        return module.operation.get_asm(enable_debug_info=True)


def faulty_compiler(folder, layer, size, is_shy=False, only_with=""):
    """A build folder whose compiler plants the fault, if the text holds `only_with`."""
    from sharkbench.toolchains.compiler import installed_toolchain
    from tests.nights import READING, build_folder, script

    planting = f'"{sys.executable}" "{__file__}" "{layer}" {size} "{"shy" * is_shy}" "{only_with}"'
    script(
        build_folder(folder, bindings=True) / "tools/iree-compile",
        f'{READING}\nprintf %s "$text" | {planting} | "{installed_toolchain().executable}" "$@"',
    )
    return folder


if __name__ == "__main__":
    given, (name, amount, shy, needed) = sys.stdin.read(), sys.argv[1:]
    print(planted(given, name, float(amount), bool(shy)) if needed in given else given)
