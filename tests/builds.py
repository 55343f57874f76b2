"""Takes a model to one variant of one engine, as the pipeline does."""

from sharkbench.builds.build import Placement
from sharkbench.engines import engine_named
from sharkbench.engines.base import Prepared
from sharkbench.pipeline import intake
from sharkbench.pipeline.qualify import examine
from sharkbench.request.settings import parse_options
from sharkbench.scenarios import scenario_of

ON_THE_CPU = Placement()


def build_of(run, model, placement=ON_THE_CPU, **options):
    (model,) = intake.open_models(run, parse_options(str(model), options)[0], None)
    return intake.build_from_model(run, model, placement)


def variants_of(build, engine):
    tiers = engine_named(engine).variants[scenario_of(build.case).name](build)
    return {each.name: each for tier in tiers for each in tier}


def result_of(run, build, engine, variant=None):
    variants = variants_of(build, engine)
    prepared = variants[variant or next(iter(variants))].prepare()
    return examine(run, build.case, engine, prepared, build.golden).result


def files_in(folder):
    return Prepared(None, {}, (), folder)
