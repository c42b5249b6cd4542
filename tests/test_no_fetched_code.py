import pytest
from transformers import PreTrainedModel

from analyses.probes import text_features
from interp import load_model
from interp.behaviors import JudgeGrader
from interp.behaviors.graders.meaning import MeaningGrader
from interp.behaviors.graders.refusal import RefusalGrader
from interp.errors import ForelensError

LOADERS = {
    "subject": lambda folder: load_model(folder, "cpu"),
    "judge": lambda folder: JudgeGrader(model=str(folder), instruction="{answer}").load(),
    "meaning": lambda _: MeaningGrader().load(),
    "refusal": lambda _: RefusalGrader().load(),
    "text rival": lambda _: text_features._encoder.__wrapped__(),
}


@pytest.mark.parametrize("role", LOADERS)
def test_no_model_is_loaded_with_kernels_from_the_hub(role, toy_folder, monkeypatch):
    asked = []

    def stop(*_, **how):
        asked.append(how.get("use_kernels"))
        raise OSError

    monkeypatch.setattr(PreTrainedModel, "from_pretrained", stop)
    with pytest.raises(ForelensError):
        LOADERS[role](toy_folder)
    assert asked == [False]
