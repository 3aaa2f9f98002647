"""What the frameworks do beside a build costs no hit, and what they do in it counts."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.support.hub import hub


@pytest.fixture
def run(tmp_path):
    """Run a script whose `cached` is strict, and return its lines."""

    def run(script, **variables):
        top = "import casstore\ncached = casstore.Store('store').cached(strict=True)\n"
        (tmp_path / "job.py").write_text(top + textwrap.dedent(script))
        done = subprocess.run(
            [sys.executable, "job.py"],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return [each for each in done.stdout.splitlines() if not each.startswith("[Gloo]")]

    return run


def test_from_pretrained_follows_the_hub(run, tmp_path):
    script = """
        from transformers import AutoTokenizer

        @cached
        def tokens(text):
            print("BUILT")
            return AutoTokenizer.from_pretrained("acme/tiny")(text)["input_ids"]

        print(tokens("hello world"))
    """
    model = shutil.copytree(os.environ["CASSTORE_TEST_TOKENIZER"], tmp_path / "model")
    with hub(model) as url:
        variables = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}
        assert run(script, **variables) == ["BUILT", "[31373, 995]"]
        assert run(script, **variables) == ["[31373, 995]"]
        (model / "tokenizer_config.json").write_text('{"add_prefix_space": true}')
        assert run(script, **variables) == ["BUILT", "[23748, 995]"]


def test_a_job_beside_tensorboard_and_a_process_group_hits(run):
    script = """
        import time, torch, torch.distributed as group
        from tensorboardX import SummaryWriter

        group.init_process_group("gloo", "tcp://127.0.0.1:0", rank=0, world_size=1)
        writer = SummaryWriter(flush_secs=0.05)

        @cached
        def table():
            print("BUILT")
            time.sleep(0.3)
            return torch.arange(3).numpy()

        writer.add_scalar("loss", 1.0)
        print(table())
        group.barrier()
        writer.close()
    """
    assert [run(script), run(script)] == [["BUILT", "[0 1 2]"], ["[0 1 2]"]]


def test_torch_draws_what_it_would_uncached_and_its_saved_file_comes_back(run, tmp_path):
    script = """
        import os, torch

        def weights():
            print("BUILT")
            torch.save(drawn := torch.rand(2), "weights.pt")
            return drawn.tolist()

        for seed in (1, 2):
            torch.manual_seed(seed)
            drawn = (cached(weights) if os.environ["CACHE"] else weights)()
            print(drawn, torch.rand(1), torch.load("weights.pt"))
            os.remove("weights.pt")
    """
    truth = run(script, CACHE="")
    assert run(script, CACHE="1") == truth and run(script, CACHE="1") == truth[1::2]


def test_a_module_comes_back_with_its_tied_weights_and_can_be_trained(run):
    script = """
        import torch

        @cached
        def model():
            print("BUILT")
            torch.manual_seed(0)
            net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
            net[1].weight = net[0].weight
            net.register_buffer("scale", torch.rand(4096).bfloat16())
            return net

        net = model()
        net(torch.ones(64)).sum().backward()
        torch.optim.SGD(net.parameters(), 0.1).step()
        print(net[1].weight is net[0].weight, net[0].weight.sum().item(), net.scale.sum())
    """
    built, found, again = run(script), run(script), run(script)
    assert built == ["BUILT", *found] and found == again and found[0].startswith("True")


def test_a_loader_sees_a_change_to_a_result(run):
    script = """
        import numpy as np, torch

        array = cached(lambda: np.ones((4, 9999)))()
        def total():
            options = {"num_workers": 1, "multiprocessing_context": "spawn"}
            loader = torch.utils.data.DataLoader(array, **options)
            return sum(each.sum().item() for each in loader)

        if __name__ == "__main__":
            array[3, -1] = 2
            print(total())
    """
    assert run(script) == ["39997.0"]


def test_every_feature_of_datasets_is_stored(store):
    import datasets
    from datasets.features.features import _FEATURE_TYPES

    for name in ("Image", "Nifti", "Mesh", "BioSequence", "BioStructure"):
        features = datasets.Features({"x": _FEATURE_TYPES[name](decode=False)})
        dataset = datasets.Dataset.from_dict({"x": [{"bytes": b"1", "path": "a"}]}, features)
        assert store.publish(name, {"v": dataset})["v"].features == features
