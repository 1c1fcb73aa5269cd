"""Statistical models for ranking: Bradley-Terry strengths and the quality-cost Pareto front."""
