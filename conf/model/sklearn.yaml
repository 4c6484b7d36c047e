# Any scikit-learn classifier: set model._target_, and add its options as +model.max_depth=8.
_target_: sklearn.ensemble.RandomForestClassifier
