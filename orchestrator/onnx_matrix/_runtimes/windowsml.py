"""Windows ML: ONNX Runtime, with providers from the system's catalog."""

from __future__ import annotations

from types import MappingProxyType

from onnx_matrix._runtimes.kind import Setup, Where, built_in_adapter
from onnx_matrix._runtimes.onnxruntime import OnnxRuntime, packages, session
from onnx_matrix._runtimes.settings import Settings

_OPEN_CATALOG = """\
import windowsml

catalog = windowsml.EpCatalog()  # Keep it alive.
for provider in catalog.find_all_providers():
    if provider.ready_state.name != 'NotPresent':
        provider.ensure_ready()
        ort.register_execution_provider_library(provider.name, provider.library_path)"""


class WindowsMl(OnnxRuntime):
    name = "windowsml"
    witness_releases = ()
    adapter = built_in_adapter(name)
    implementation = OnnxRuntime.name
    packaging = packages.WINDOWS_ML
    keys = (*OnnxRuntime.keys, "allow_download")
    providers = MappingProxyType({})
    gpu_provider = "directml"

    def setups(self, where: Where, settings: Settings) -> dict[str, Setup]:
        possible = () if where.provider or where.device == "cpu" else packages.PROVIDERS
        wheres = {"": where, **{name: where._replace(provider=name) for name in possible}}
        return {name: vars(session.setup_for(one, settings, by_device=True)) for name, one in wheres.items()}

    def snippet(self, where: Where, settings: Settings, path: str) -> str:
        preamble = "" if where.plugin or where.provider in (None, "directml") else _OPEN_CATALOG
        return session.snippet(where, session.setup_for(where, settings, by_device=True), path, True, preamble)
