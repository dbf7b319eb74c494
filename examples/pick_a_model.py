"""Choose among classifiers of any library by 50 labels. Here the labels are known, and stand in for a person."""

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from gapbench.reports import Picker

x, y = load_digits(return_X_y=True)
models = [SVC(), KNeighborsClassifier(), GaussianNB(), DecisionTreeClassifier(), RandomForestClassifier()]
picker = Picker({type(model).__name__: model.fit(x[:300], y[:300]).predict(x[300:]) for model in models})
for _ in range(5):
    rows = picker.ask(10)
    picker.tell(rows, y[300:][rows])
print(picker.table().round(3).to_string())
