"""The learned recommender: candidate generation, feature computation and scoring."""
