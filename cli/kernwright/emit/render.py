"""Expands the templates into a module's `.cu` and `.h`."""

from functools import cache
from typing import NamedTuple

import jinja2

from kernwright.emit import helpers, skeletons
from kernwright.emit.cuda_templates import CudaTemplates
from kernwright.emit.indirect import indices_of
from kernwright.emit.kernel_code import KernelCode, kernel_code_for
from kernwright.emit.layout import as_comment, laid_out
from kernwright.emit.template_cache import TemplateCache
from kernwright.emit.text import printable
from kernwright.emit.variant_code import VariantCode
from kernwright.ir.expr import walk
from kernwright.ir.targets import architecture_flags
from kernwright.plan.steps import Module, Plan
from kernwright.version import __version__


class Sources(NamedTuple):
    cuda: str
    header: str

    def files(self, stem: str) -> dict[str, bytes]:
        return {f"{stem}.cu": self.cuda.encode(), f"{stem}.h": self.header.encode()}


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(helpers.TEMPLATES),
        extensions=[CudaTemplates],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=TemplateCache(),
    )
    environment.filters.update(comment=as_comment, printable=printable)
    environment.globals.update(use=helpers.use, define=helpers.define, indices_of=indices_of)
    return environment


def _expand(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values).strip()


def device_functions(plan: Plan) -> dict[str, str]:
    """Each one's name as a profiler shows it, by its variant's namespace."""
    found = _skeletons(kernel_code_for(plan))
    return {each.variant.namespace: f"{own.name}<{each.name}>" for own in found for each in own.configurations}


def _skeletons(code: KernelCode) -> list[skeletons.Skeleton]:
    return skeletons.shared(((each.configuration, _parts(each)) for each in code.variants()), code.plan.kernel.name)


def _launcher(code: KernelCode) -> str:
    found = _skeletons(code)
    for skeleton in found:
        code.dispatch.add(skeleton)
    return _expand(code.template, code=code, skeletons=found)


def _parts(code: VariantCode) -> skeletons.Parts:
    values = {"code": code, "variant": code.variant, "config": code.configuration}
    module = (
        _environment()
        .get_template(code.variant.template)
        .make_module(values | {"constant": code.configuration.constant})
    )
    return skeletons.Parts(*(getattr(module, name).strip() for name in skeletons.Parts._fields))


def render(module: Module) -> Sources:
    with helpers.collecting() as used:
        codes = [kernel_code_for(plan) for plan in module.plans]
        launchers = list(map(_launcher, codes))
    headers, needed = helpers.resolve(used | dict.fromkeys(_for_dtypes(module), ""))
    shared = {"spec": module.spec, "version": __version__, "codes": codes, "flags": architecture_flags(module.targets)}
    cuda = _expand("common/module.cu.j2", headers=headers, helpers=needed, launchers=launchers, **shared)
    return Sources(laid_out(cuda), laid_out(_expand("common/header.h.j2", **shared)))


def _for_dtypes(module: Module) -> set[str]:
    """Their headers, or for those that CUDA lacks, our helpers."""
    dtypes = {argument.dtype for plan in module.plans for argument in plan.kernel.arguments}
    dtypes |= {node.dtype for plan in module.plans for step, _ in plan.all_launches for node in walk(*step.work.values)}
    return {f"<{dtype.header}>" if dtype.header else dtype.cuda for dtype in dtypes} | {"<cstdint>", "<cuda_runtime.h>"}
