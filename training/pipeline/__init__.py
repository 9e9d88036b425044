"""The training pipeline. Start at `run.run_training`, which takes a `request.TrainingRequest`.

1. `data` reads the flows and assigns their labels.
2. `job` trains one method: `validation` plans the splits, `grid_search` selects hyperparameters, `fit` fits
   and compiles the estimator, `threshold_calibration` sets its threshold, and `manifest` records the outcome.
3. `run` saves each model in the store.
"""
