import subprocess
from concurrent.futures import Future

from seedsweep_jobs.launch.base import Process
from seedsweep_jobs.launch.output import Output


def test_of_streams_that_arrive_at_once_the_score_is_the_outputs_and_the_error_is_last():
    script = "echo epoch 2; echo no such file >&2"
    child = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    (exit_code := Future()).set_result(child.wait())
    scanned, shown = [], []
    output = Output(lambda text, _: scanned.append(text), shown.append)
    process = Process(None, child.stdout, child.stderr, exit_code, child.kill, mask=str)
    output.follow(process, [child.stdout, child.stderr])
    assert scanned == ["no such file\n", "epoch 2\n"]
    assert shown == scanned[::-1]
    assert output.tail == "epoch 2\nno such file"
