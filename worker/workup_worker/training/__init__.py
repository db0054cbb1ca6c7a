"""`workup train`: QLoRA with TRL and PEFT, on the base and the tokens that the engine serves."""
