"""Functions from a model to a model, for the `optimizer` backend."""

from onnx import TensorProto, helper


def adds_identities(model):
    for value in model.graph.output:
        maker = next(node for node in model.graph.node if value.name in node.output)
        maker.output[list(maker.output).index(value.name)] = f"{value.name}/before"
        model.graph.node.append(helper.make_node("Identity", [f"{value.name}/before"], [value.name]))
    return model


def _on_neg(edit):
    def optimize(model):
        for node in (node for node in list(model.graph.node) if node.op_type == "Neg"):
            edit(model.graph, node)
        return model

    return optimize


@_on_neg
def drops_the_sign(graph, node):
    node.op_type = "Identity"


@_on_neg
def leaves_a_gap(graph, node):
    node.input[0] = "nowhere"


@_on_neg
def renames_an_input(graph, node):
    graph.input[0].name = node.input[0] = "renamed"


@_on_neg
def changes_a_type(graph, node):
    for value in (graph.input[0], graph.output[0]):
        value.type.tensor_type.elem_type = TensorProto.DOUBLE


@_on_neg
def guesses_a_length(graph, node):
    graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1


@_on_neg
def uses_its_own_operator(graph, node):
    node.domain = "acme"


def declares_its_own_operator(model):
    model.opset_import.add(domain="acme", version=1)
    return uses_its_own_operator(model)


def forgets_to_return(model):
    pass
