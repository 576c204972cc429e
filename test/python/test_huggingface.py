"""Hugging Face's causal language models, tiny and random. CUDA tensors where there is a GPU."""

import copy
import math

import fusec
import torch
import transformers
from exporting import DEVICE, ExportCase
from fusec.huggingface import export_causal_lm
from support import assert_close

transformers.logging.disable_progress_bar()

SIZES = {
    "vocab_size": 67,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
WINDOWS = {
    "num_hidden_layers": 2,
    "head_dim": 16,
    "sliding_window": 3,
    "layer_types": ["sliding_attention", "full_attention"],
}

EXPERTS = {
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 16},
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "first_k_dense_replace": 0,
        "n_routed_experts": 12,
        "num_experts_per_tok": 3,
        "n_group": 3,
        "topk_group": 2,
        "moe_intermediate_size": 16,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
        "qk_nope_head_dim": 8,
        "qk_rope_head_dim": 4,
        "v_head_dim": 8,
    },
}


def tiny(kind, **changes):
    config = transformers.AutoConfig.for_model(kind, **SIZES | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    with torch.no_grad():
        for parameter in model.parameters():  # The usual values would hide faults in attention.
            parameter.normal_(0, 0.3)
    return model.to(DEVICE)


class CausalLmTest(ExportCase):
    def assert_like_model(self, module, model, batch=2):
        """A prompt, a step, a second prompt and a step."""
        tokens = torch.randint(model.config.vocab_size, (batch, 10), device=DEVICE)
        with torch.no_grad():
            expected = model.eval()(tokens, use_cache=False).logits
        state = module.new_state(batch=batch, context=12)
        for start, end in (0, 4), (4, 5), (5, 9), (9, 10):
            entry = module.decode if end - start == 1 else module.prefill
            logits = entry(tokens[:, start:end], start, state=state)
            assert_close(logits, expected[:, end - 1], atol=2e-5, rtol=1e-5)

    def check(self, kind, **changes):
        """From the folder's config and checkpoint, which are as transformers writes them."""
        model = tiny(kind, **changes)
        model.save_pretrained(self.folder)
        module = fusec.compile(export_causal_lm(self.folder), weights=self.folder)
        self.assert_like_model(module, model)
        # A copy of the cache would need room in the workspace.
        self.assertNotIn("context", str(module.manifest["targets"][0]["workspaces"]))
        return module

    def test_llama_with_tied_weights(self):
        manifest = self.check("llama", tie_word_embeddings=True).manifest
        weight_bytes = sum(4 * math.prod(weight["shape"]) for weight in manifest["weights"])
        rope_bytes = 2 * 32 * 8 * 4  # The cosine and the sine of each position and channel.
        self.assertEqual(manifest["prepared_bytes"], weight_bytes + rope_bytes)

    def test_qwen2(self):
        self.check("qwen2")

    def test_qwen3(self):
        self.check("qwen3", head_dim=16)

    def test_mistral_with_a_window(self):
        self.check("mistral", sliding_window=3)

    def test_gemma2_with_capped_scores(self):
        self.check("gemma2", attn_logit_softcapping=0.5, **WINDOWS)

    def test_gemma3_with_two_ropes(self):
        self.check("gemma3_text", **WINDOWS)

    def test_bloom_with_its_own_attention(self):
        self.check("bloom")

    def test_phi(self):
        self.check("phi")

    def test_neox_whose_checkpoint_has_other_names(self):
        self.check("gpt_neox")

    def test_mixtral_whose_checkpoint_has_each_expert_apart(self):
        self.check("mixtral", **EXPERTS["mixtral"])

    def test_qwen3_moe(self):
        self.check("qwen3_moe", **EXPERTS["qwen3_moe"])

    def test_deepseek_v3(self):
        """It expands its cache for attention, so its workspace does grow with the context."""
        model = tiny("deepseek_v3", **EXPERTS["deepseek_v3"])
        model.save_pretrained(self.folder)
        module = fusec.compile(export_causal_lm(self.folder), weights=self.folder)
        self.assert_like_model(module, model)

    def test_experts_of_a_loaded_model_stay_stacked(self):
        model = tiny("mixtral", **EXPERTS["mixtral"])
        model.set_experts_implementation("eager")
        module = fusec.compile(export_causal_lm(model), weights=model.state_dict())
        self.assertEqual(model.config._experts_implementation, "eager")
        self.assert_like_model(module, model)

    def test_phi3_stays_within_its_short_rope(self):
        factors = {"short_factor": [1.0, 1.1, 1.2, 1.3], "long_factor": [2.0, 3.0, 4.0, 5.0]}
        rope = {"rope_type": "longrope", "rope_theta": 1e4, "factor": 2.0, **factors}
        module = self.check("phi3", rope_parameters=rope, original_max_position_embeddings=16)
        with self.assertRaises(fusec.RefusedError):
            module.new_state(batch=1, context=17)
        with self.assertRaisesRegex(ValueError, "max_context must be from 8 to 16"):
            export_causal_lm(self.folder, max_context=17)

    def test_gpt2_on_the_meta_device_reads_a_base_models_checkpoint(self):
        model = tiny("gpt2")
        model.transformer.save_pretrained(self.folder)
        with torch.device("meta"):
            blank = type(model)(model.config)
        exported = export_causal_lm(blank)
        self.assert_like_model(fusec.compile(exported, weights=self.folder), model)

    def test_a_model_is_left_as_it_was(self):
        model = tiny("llama")
        blank = copy.deepcopy(model).to("meta")
        module = fusec.compile(export_causal_lm(blank), weights=model.state_dict())
        self.assertTrue(blank.training and blank.model.rotary_emb.inv_freq.is_meta)
        self.assertEqual(blank.config._attn_implementation, "eager")
        self.assertNotIn("forward", vars(blank.model.rotary_emb))
        self.assert_like_model(module, model, batch=3)

    def test_every_length_and_position_that_fits(self):
        model = tiny("llama").eval()
        module, tokens = (
            fusec.compile(export_causal_lm(model)),
            torch.randint(67, (1, 32), device=DEVICE),
        )
        expected = model(tokens).logits.detach()
        for entry, length, context in (
            (module.decode, 1, 1),
            (module.prefill, 1, 2),
            (module.prefill, 32, 32),
        ):
            logits = entry(tokens[:, :length], 0, state=module.new_state(batch=1, context=context))
            assert_close(logits, expected[:, length - 1], atol=2e-5, rtol=1e-5)
        module.state = module.new_state(batch=1, context=4)
        for entry, length, position in (
            (module.decode, 1, 4),
            (module.decode, 1, -1),
            (module.prefill, 3, 2),
        ):
            with self.assertRaises(fusec.RefusedError):
                entry(tokens[:, :length], position)

    def test_bf16_with_sampling(self):
        exact = tiny("llama").eval()
        model = copy.deepcopy(exact).bfloat16()
        exact.load_state_dict(model.state_dict())
        llm = fusec.compile(export_causal_lm(model, max_batch=2, max_context=16, sample=True))
        llm.state, tokens = (
            llm.new_state(batch=2, context=16),
            torch.randint(67, (2, 12), device=DEVICE),
        )
        logits = torch.stack([llm.prefill(tokens[:, :11], 0), llm.decode(tokens[:, 11:], 11)], 1)
        with torch.no_grad():
            expected, eager = (each(tokens).logits[:, 10:] for each in (exact, model))
        self.assertLessEqual((logits - expected).abs().max(), 2 * (eager - expected).abs().max())

        last = logits[:, 1]
        last[0, 5] = last[0, 9] = last.max() + 1
        for settings in (0, 50, 1), (1e-30, 1, 1), (5, 1, 1), (5, 256, 0):
            assert_close(llm.sample(last, *settings), last.argmax(-1, keepdim=True))
        for top_k in 0, 257:
            with self.assertRaisesRegex(fusec.RefusedError, "top_k"):
                llm.sample(last, 1, top_k, 1)

    def test_a_recurrent_model_is_refused(self):
        with self.assertRaisesRegex(fusec.UnsupportedError, "keys and values"):
            export_causal_lm(tiny("mamba"), max_context=16)


class ExpertsTest(ExportCase):
    """Mixtures of experts through `fusec.export` alone."""

    def export(self, model):
        model.eval().set_experts_implementation("grouped_mm")
        exported = fusec.export(
            lambda tokens: model(tokens, use_cache=False).logits,
            (torch.randint(67, (1, 5), device=DEVICE),),
            dynamic_shapes=[{1: torch.export.Dim("length", max=200)}],
            freeze=True,
        )
        return exported.graph, fusec.compile(exported)

    @torch.no_grad()
    def test_any_count_of_tokens(self):
        for kind, sizes in EXPERTS.items():
            model = tiny(kind, **sizes)
            _, module = self.export(model)
            for length in 2, 70:
                with self.subTest(kind=kind, length=length):
                    tokens = torch.randint(67, (1, length), device=DEVICE)
                    assert_close(module(tokens), model(tokens).logits, atol=2e-5, rtol=1e-5)

    @torch.no_grad()
    def test_bf16_calls_grouped_mm(self):
        # With all experts chosen, no rounding can change the routing.
        exact = tiny("mixtral", num_local_experts=3, num_experts_per_tok=3).eval()
        model = copy.deepcopy(exact).bfloat16()
        exact.load_state_dict(model.state_dict())
        graph, module = self.export(model)
        self.assertIn("aten._grouped_mm", [node["op"] for node in graph["nodes"]])
        tokens = torch.randint(67, (1, 9), device=DEVICE)
        expected, eager = exact(tokens).logits, model(tokens).logits
        error = (module(tokens) - expected).abs().max()
        self.assertLessEqual(error, 2 * (eager - expected).abs().max())
