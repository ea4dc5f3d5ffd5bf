import numpy as np
from flwr.app import ArrayRecord, RecordDict

from flwr_robust.harness.engines.copies import copy_records
from flwr_robust.harness.engines.parcels import pack, take_shared, unpack


def test_a_model_that_many_batches_hold_travels_once():
    model = RecordDict({"model": ArrayRecord([np.arange(50_000.0)])})
    batches = [[copy_records(model), model, ArrayRecord([np.full(3, i)])] for i in range(3)]
    parcels = [pack(batch) for batch in batches]
    shared = take_shared(parcels)

    assert [buffer.nbytes // 1000 for buffer in shared.values()] == [400]
    for parcel, batch in zip(parcels, batches, strict=True):
        assert len(parcel.skeleton) + sum(part.nbytes for part in parcel.buffers.values()) < 2000
        assert unpack(parcel, shared) == batch
