"""Models, sentences, behaviours, the sampling engine, activations and probes."""

from interp.lazy import lazy_names

_HOMES = {
    "Activations": "activations",
    "Behavior": "behaviors",
    "Decoding": "chat",
    "ForelensError": "errors",
    "Probe": "probes",
    "Prompt": "behaviors",
    "Scaffold": "behaviors",
    "Site": "site",
    "Trace": "trace",
    "custom_behavior": "behaviors",
    "fit_probe": "probe_fit",
    "load_behavior": "behaviors",
    "load_model": "model",
    "sentence_activations": "reading",
    "split_sentences": "sentences",
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)
