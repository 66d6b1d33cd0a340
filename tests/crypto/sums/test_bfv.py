import numpy as np
from tenseal import sealapi

from fedguild.crypto.seal_bytes import plaintext_of
from fedguild.crypto.sums import bfv


def test_seal_scales_signed_values_exactly_so_noise_holds_no_trace_of_them():
    context, values = bfv._context(), [1, -1, 12345678901, -(2**47) + 1, 2**47 - 1]
    ciphertext = sealapi.Ciphertext()
    sealapi.Encryptor(context, sealapi.KeyGenerator(context).secret_key()).encrypt_zero_symmetric(
        ciphertext
    )
    before = [ciphertext[k] for k in range(len(values))]
    plaintext = plaintext_of(context, np.array(values) % 2**48)
    sealapi.Evaluator(context).add_plain_inplace(ciphertext, plaintext)
    prime = bfv._CIPHER_PRIME
    added = [(ciphertext[k] - earlier) % prime for k, earlier in enumerate(before)]
    assert added == [value * (prime >> 48) % prime for value in values]
