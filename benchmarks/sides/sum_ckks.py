"""CKKS on TenSEAL with NVFlare's parameters: the cipher alone, and one decryption for everyone."""

import numpy as np
import tenseal
from measure import measured

DEGREE, MODULUS_BITS, SCALE = 8192, [60, 40, 40], 2**40
SLOTS = DEGREE // 2

updates, weights = np.load("inputs.npz").values()
shares = weights / weights.sum()

with measured() as report:
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, DEGREE, coeff_mod_bit_sizes=MODULUS_BITS)
    context.global_scale = SCALE
    means, uploaded = [], 0
    for start in range(0, updates.shape[1], SLOTS):
        pieces = updates[:, start : start + SLOTS] * shares[:, None]
        uploads = [tenseal.ckks_vector(context, piece).serialize() for piece in pieces]
        uploaded += sum(map(len, uploads))
        total, *others = (tenseal.ckks_vector_from(context, upload) for upload in uploads)
        for other in others:
            total += other
        means.append(np.array(tenseal.ckks_vector_from(context, total.serialize()).decrypt()))
np.save("ckks.npy", np.concatenate(means))
report.save("ckks.npy", uploaded)
