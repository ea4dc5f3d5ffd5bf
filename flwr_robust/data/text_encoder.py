"""A pretrained text model as `features`, by its name or its folder."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from flwr_robust.arrays import mean_state
from flwr_robust.data.embedding_cache import EmbeddingCache
from flwr_robust.data.model_files import TOKENIZER, digest_of, from_transformers
from flwr_robust.errors import SettingsError, SetupError, explain

RECIPE = 1
"""The version of the preprocessing, which is part of the digest. Raise it with any change."""
MOST_TOKENS = 256
_AT_ONCE = 32  # texts in one forward pass, to bound the memory


class TextEncoder(nn.Module):
    """Embeds texts, or its own tokenizer's ids, as the mean of their tokens' last states."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self.digest = digest_of(folder, RECIPE)
        self._cache = EmbeddingCache(self.digest)

    def tokenize_texts(self, texts: list[str]) -> Tensor:
        """Return ids, with -1 for padding."""
        encoded = self._tokenizer.encode_batch(texts)
        ids, mask = torch.tensor([[each.ids, each.attention_mask] for each in encoded]).unbind(1)
        return ids.where(mask > 0, -1)

    @torch.no_grad()
    def forward(self, ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        if ids.ndim != 2 or ids.is_floating_point():
            raise SetupError("These features take text. Drop them, or name an image model.")
        mask = ids >= 0 if attention_mask is None else attention_mask
        tokens = torch.stack([ids.long().clamp(min=0), mask.long()], dim=1)
        return self._cache.get(tokens[..., :MOST_TOKENS], self._embed)

    def _embed(self, tokens: Tensor) -> Tensor:
        model = self._loaded[0].to(tokens.device)
        lengths = tokens[:, 1].sum(dim=1).cpu()
        rows, order = [], lengths.argsort(stable=True)  # sorted texts need less padding
        for part in order.split(_AT_ONCE):
            ids, mask = tokens[part].unbind(dim=1)
            # Drop the columns that hold only padding, but keep one for empty texts.
            used = mask.any(dim=0) | (torch.arange(mask.shape[1], device=mask.device) == 0)
            states = model(input_ids=ids[:, used], attention_mask=mask[:, used]).last_hidden_state
            rows.append(mean_state(states, mask[:, used]))
        return torch.cat(rows)[order.argsort()]

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        if not (path := self._folder / TOKENIZER).is_file():
            raise SetupError(f"The features lack {TOKENIZER}. Save the tokenizer beside them.")
        tokenizer = Tokenizer.from_file(str(path))
        tokenizer.enable_truncation(MOST_TOKENS)
        tokenizer.enable_padding()
        return tokenizer

    @cached_property
    def _loaded(self) -> tuple[Any]:
        """The model, in a tuple: torch would otherwise adopt it, and `Embedding` copy it."""
        try:
            with torch.random.fork_rng(devices=[]):  # building draws initial weights
                model = from_transformers(self._folder)
        except Exception as error:  # the library raises many types
            raise SettingsError(
                f"Cannot load the features ({explain(error)[:120]}). Name a model that needs no "
                "code of its own."
            ) from error
        encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        return (encoder.float().eval(),)
