"""Starts `host.c` on the emulator, hands it graphs that `flatc` has serialised, and checks the results."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import torch
from graphs import BF16, FLOAT, HALF

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("WAVETILE_BUILD", HERE.parents[2] / "target/debug")).resolve()
PLUGIN = BUILD / "libwavetile_hipdnn.so"
TARGETS = ["gfx942", "gfx950", "gfx1100", "gfx90a", "gfx1201"]
ENGINE = 0x99D0E23656339593 - 2**64
BAD_PARAM, INVALID_VALUE = 1, 2
BENCHMARKING, WORKSPACE = "global.benchmarking", "global.workspace_size_limit"
# The error that a graph of this type may have, as a part of an element's magnitude plus the root mean square.
TOLERANCES = {FLOAT: 3e-5, HALF: 2**-9, BF16: 2**-6}


def flatc(folder, root, *arguments):
    schema = HERE / ("graph.fbs" if root == "Graph" else "knobs.fbs")
    subprocess.run(["flatc", "--root-type", root, "-o", folder, schema, *arguments], check=True)


def serialise(folder, root, fields):
    path = folder / f"{root.lower()}.json"
    path.write_text(json.dumps(fields))
    flatc(folder, root, "--binary", path)


def config(knobs, engine=ENGINE):
    kinds = {int: "Integer", float: "Real", str: "Text"}
    chosen = [
        {"name": name, "value_type": kinds[type(v)], "value": {"value": v}} for name, v in knobs.items()
    ]
    return {"engine": engine} | ({"knobs": chosen} if knobs else {})


def within(memory, tensor):
    return memory.as_strided(tensor.fields["dims"], tensor.fields["strides"])


def memory_of(tensor):
    """Every byte that is not an input's element is 0xff, which in a float is NaN."""
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.fields["dims"], tensor.fields["strides"]))
    memory = torch.full([span * tensor.dtype.itemsize], 255, dtype=torch.uint8)
    if not tensor.is_output:
        places = within(torch.arange(span), tensor)
        memory.view(tensor.dtype)[places] = tensor.values.to(tensor.dtype)
    return memory


def compare(graph, tensor, path):
    memory = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)
    found, expected = within(memory.view(tensor.dtype), tensor), tensor.values
    untouched = memory_of(tensor)
    if tensor.is_output:
        tolerance = max(TOLERANCES[graph.dtype], TOLERANCES.get(tensor.dtype, 0))
        typical = expected.nan_to_num(0, 0, 0).square().mean().sqrt().item()
        torch.testing.assert_close(
            found.double(), expected, rtol=tolerance, atol=tolerance * typical, equal_nan=True
        )
        within(untouched.view(tensor.dtype), tensor).copy_(found)
    assert torch.equal(memory, untouched), "memory outside the outputs has changed"


class Host:
    def __init__(self, folder, **variables):
        self.folder, self.variables, self.process = folder, variables, None
        compiler = "cc -std=gnu11 -Wall -Wextra -Werror -pthread -Wl,--no-as-needed".split()
        libraries = [folder / "spy.so", BUILD / "libwavetile_emulated_hip.so"]
        subprocess.run(
            [*compiler, "-shared", "-fPIC", HERE / "spy.c", libraries[1], "-o", libraries[0]], check=True
        )
        subprocess.run([*compiler, HERE / "host.c", *libraries, "-o", folder / "host"], check=True)

    def start(self):
        variables = {
            "WAVETILE_HIP_LIBRARY": str(self.folder / "spy.so"),
            "WAVETILE_EMULATED_GPU": ",".join(TARGETS),
            "WAVETILE_CACHE_DIR": str(self.folder / "cache"),
        }
        self.process = subprocess.Popen(
            [self.folder / "host", PLUGIN],
            env=os.environ | variables | self.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def stop(self):
        process, self.process = self.process, None
        if process:
            said = process.communicate()[0]
            assert process.returncode == 0, said

    def prepare(self, graph, knobs=None, engine=ENGINE):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        serialise(folder, "Graph", graph.json())
        serialise(folder, "Config", config(knobs or {}, engine))
        return folder

    def ask(self, command, *folders, target=TARGETS[0], number=1):
        """Each folder's report. Of a key's lines the last counts, but for the log."""
        if not self.process:
            self.start()
        print(command, TARGETS.index(target), number, *folders, file=self.process.stdin, flush=True)
        said = ""
        while (line := self.process.stdout.readline()) != "done\n":
            said += line
            if not line:
                self.process = None
                raise AssertionError(f"the host ended: {said}")
        reports = []
        for folder in folders:
            lines = [line.split(" ", 1) for line in (folder / "report").read_text().splitlines()]
            report = {
                key: int(value) if value.isdigit() else value.replace("\t", "\n") for key, value in lines
            }
            reports.append(
                report | {"log": "\n".join(value for key, value in lines if key == "log"), "folder": folder}
            )
            if "fault" in report:
                self.stop()
        return reports

    def plan(self, graph, knobs=None, engine=ENGINE, **options):
        return self.ask("plan", self.prepare(graph, knobs, engine), **options)[0]

    def attempt(self, *graphs, knobs=None, command="run", **options):
        folders = [self.prepare(graph, knobs) for graph in graphs]
        for graph, folder in zip(graphs, folders):
            tensors = [tensor for tensor in reversed(graph.tensors) if tensor.place]
            for tensor in tensors:
                (folder / f"{tensor.fields['uid']}.bin").write_bytes(memory_of(tensor).numpy().tobytes())
            # A caller may list what the graph does not use.
            (folder / "5.bin").touch()
            (folder / "buffers").write_text(
                "".join(["5 null\n", *(f"{t.fields['uid']} {t.place}\n" for t in tensors)])
            )
        return self.ask(command, *folders, **options)

    def check(self, *graphs, **options):
        """Runs the graphs, each in a thread, and gives the last one's report."""
        for graph, report in zip(graphs, self.attempt(*graphs, **options)):
            assert report.get("applicable"), report.get("error", report["log"])
            assert not report.keys() & {"error", "fault"}, report.get("error", report.get("fault"))
            for tensor in graph.tensors:
                if tensor.place:
                    compare(graph, tensor, report["folder"] / f"{tensor.fields['uid']}.bin")
        return report
