import random
import re
import unittest

from colab_mcp_agent.common.masking import MASK, Masker


class MaskingTest(unittest.TestCase):
    def test_secrets_stay_out_wherever_the_writes_are_cut(self):
        for seed in range(500):
            chance = random.Random(seed)
            # Two letters, so that secrets overlap, nest and nearly match all the time.
            secrets = ["".join(chance.choices("ab", k=chance.randint(4, 7))) for _ in range(3)]
            text = "".join(chance.choices([*secrets, "a", "b", " "], k=12)).encode()
            cuts = sorted(chance.choices(range(len(text) + 1), k=chance.randint(0, 20)))
            pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)])]

            masker = Masker(secrets)
            masked = b"".join(map(masker.feed, pieces)) + masker.flush()
            longest_first = "|".join(sorted(secrets, key=len, reverse=True)).encode()
            self.assertEqual(masked, re.sub(longest_first, MASK, text), f"seed {seed}")

    def test_only_what_could_begin_a_secret_is_held_back(self):
        masker = Masker(["token"])
        self.assertEqual(masker.feed(b"a line\n"), b"a line\n")
        self.assertEqual(masker.feed(b"up to"), b"up ")
        self.assertEqual(masker.feed(b"p"), b"top")

    def test_a_secret_is_masked_as_repr_spells_it_and_at_any_depth(self):
        secret = "line\nit's"
        masked = Masker([secret]).mask({secret: [repr(secret), 1, None]})
        self.assertEqual(masked, {"[secret]": ['"[secret]"', 1, None]})
