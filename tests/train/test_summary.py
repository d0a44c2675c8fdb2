import io
import struct

import google_crc32c
import numpy as np
import pytest
from PIL import Image

import mycena as ms
from mycena import nn, ops


def fields(message):
    """The last value of each field of a protocol buffer."""
    stream, found = io.BytesIO(message), {}

    def number():
        (byte,) = stream.read(1)
        return byte if byte < 128 else byte - 128 + 128 * number()

    while stream.tell() < len(message):
        field, wire = divmod(number(), 8)
        found[field] = number() if wire == 0 else stream.read({1: 8, 5: 4}.get(wire) or number())
    return found


def recorded(folder):
    """Each value's fields, by its name and step."""
    (path,) = folder.glob("*tfevents*")
    stream, events = io.BytesIO(path.read_bytes()), []

    def checked(size):
        content = stream.read(size)
        crc = google_crc32c.value(content)
        assert (
            int.from_bytes(stream.read(4), "little") == ((crc >> 15) + (crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
        )
        return content

    while stream.tell() < path.stat().st_size:
        events.append(fields(checked(int.from_bytes(checked(8), "little"))))
    assert events[0][3] == b"brain.Event:2"
    values = [(fields(fields(event[5])[1]), event[2]) for event in events[1:]]
    return {(value[1].decode(), step): value for value, step in values}


def scalar(value):
    return struct.unpack("<f", value[2])[0]


def test_values(tmp_path):
    with ms.SummaryRecord(tmp_path, export_options={"tensor_format": "npy"}) as record:
        record.add_value("scalar", "loss", ms.Tensor([0.5]))
        record.add_value("histogram", "weights", ms.Tensor([1.0, 2.0, 2.0, np.nan]))
        record.add_value("image", "pictures", np.array([[[[0, 0.5]]], [[[1, 0.2]]]]))
        record.add_value("tensor", "../up", ms.Tensor([[1, 2]]))
        assert record.record(300)
        with pytest.raises(ValueError, match="one element"):
            record.add_value("scalar", "loss", [1, 2])
    found = recorded(tmp_path)
    assert scalar(found["loss", 300]) == 0.5
    histogram = fields(found["weights", 300][5])
    assert np.frombuffer(b"".join(histogram[at] for at in range(1, 6))).tolist() == [1, 2, 3, 5, 9]
    assert np.frombuffer(histogram[7])[[0, -1]].tolist() == [1, 2]
    assert np.array(Image.open(io.BytesIO(fields(found["pictures", 300][4])[4]))).tolist() == [
        [0, 128, 255, 51]
    ]
    (exported,) = (tmp_path / "export" / "tensor").iterdir()
    assert np.load(exported).tobytes() == fields(found["../up", 300][8])[4] == np.array([1, 2]).tobytes()


def test_the_file_stays_whole_at_its_limit(tmp_path):
    with ms.SummaryRecord(tmp_path, max_file_size=150) as record:
        written = [record.add_value("scalar", "x", step) or record.record(step) for step in range(5)]
    assert (written, len(recorded(tmp_path))) == ([True, True, False, False, False], 2)


def test_operators_record_each_call_under_a_gradient(tmp_path, mode):
    def loss(x):
        ops.ScalarSummary()("total", x.sum())
        return (x * x).sum()

    gradient = mode(ms.grad(loss))
    with ms.SummaryRecord(tmp_path) as record:
        for step in (1, 2):
            assert gradient(ms.Tensor([1.0, step])).tolist() == [2, 2 * step]
            record.record(step)
    assert {key: scalar(value) for key, value in recorded(tmp_path).items()} == {
        ("total", 1): 2,
        ("total", 2): 3,
    }


def test_the_collector(tmp_path):
    network, losses = nn.Dense(2, 2), []
    data = ms.dataset.NumpySlicesDataset((np.ones((8, 2), np.float32), np.arange(8) % 2)).batch(2)
    collector = ms.SummaryCollector(tmp_path, 2, collect_specified_data={"histogram_regular": "bias"})
    noting = ms.train.LambdaCallback(
        on_train_step_end=lambda run: losses.append(run.original_args().net_outputs)
    )
    model = ms.Model(network, nn.CrossEntropyLoss(), nn.SGD(network.trainable_params()), {"acc"})
    model.fit(1, data, data, callbacks=[collector, noting])
    found = recorded(tmp_path)
    assert {step: scalar(value) for (name, step), value in found.items() if name == "loss/auto"} == {
        step: losses[step - 1].item() for step in (1, 2, 4)
    }
    assert scalar(found["acc/eval", 4]) == 0.5
    assert ("bias/auto", 2) in found and ("weight/auto", 2) not in found
