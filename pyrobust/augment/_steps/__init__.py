"""The steps of a recipe. Each draws its numbers, and queues the passes that apply them."""
