"""Do several heads beat one of the same total width?"""

import results
import training
from absl import app


def main(_: list[str]) -> None:
    counts, config = (
        (1, 2) if results.QUICK.value else (1, 2, 4, 8),
        training.config(training.SMALL),
    )
    scores = training.compare(training.train("runs", config, "model.heads", counts))
    width = config.model.d_model
    figure, (axes,) = results.panels(f"BLEU at a total width of {width}", columns=1)
    results.plot_seeds(axes, {n: score.bleu for n, score in scores.items()})
    results.doubling(axes, "heads", counts)
    axes.margins(y=2)  # Seeds that fill the axis would make noise look like an effect.
    rows = [[n, width // n, *score[1:]] for n, score in scores.items()]
    results.write(figure, ["heads", "d_k", "BLEU", "against one head"], rows)


if __name__ == "__main__":
    app.run(main)
