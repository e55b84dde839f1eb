"""The model's nodes become plain operators, in the order of their stages."""

from dataclasses import replace

from graphcert_backends.simulator.module import Module, Phase


def run(module: Module) -> None:
    program, nodes = module.program, module.graph.nodes
    if len({node.name for node in nodes} - {""}) < len(nodes):
        nodes = tuple(
            replace(node, name=node.name or f"#{index}", origin=f"#{index}") for index, node in enumerate(nodes)
        )
        module.graph = replace(module.graph, nodes=nodes)
    running, streamed = program.running_statistics(), set()
    for node in sorted(nodes, key=lambda node: program.stages.get(node.name, 0)):
        module.builder.origin = node.origin or node.name
        module.sources[module.builder.origin] = module.provenance.add("model", node.name, node.op)
        with module.emitting("import", Phase.FORWARD):
            for name in node.inputs:
                if name in module.graph.inputs and name not in streamed:
                    streamed.add(name)
                    module.instruct("stream-in", result=module[name])
            module.products.add(node)
            for old, new in running.items():
                if new in node.outputs:
                    module.instruct("store", module[new], module[old])
