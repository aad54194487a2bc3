"""Tune Double DQN on CartPole with Optuna, which prunes the trials that fall behind.

pip install optuna && python examples/tune_with_optuna.py
"""

import statistics

import optuna

import agents

STEPS, STEPS_BETWEEN_REPORTS, EPISODES = 10_000, 2_000, 5


def objective(trial: optuna.Trial) -> float:
    with agents.DoubleDQN(
        "CartPole-v1",
        seed=trial.number,
        learning_rate=trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
        n_step=trial.suggest_int("n_step", 1, 10),
        target_sync=trial.suggest_int("target_sync", 50, 2_000, log=True),
    ) as agent:
        while agent.steps < STEPS:
            agent.learn(STEPS_BETWEEN_REPORTS)  # Each call carries on where the last one ended.
            score = statistics.fmean(agent.evaluate(EPISODES))
            trial.report(score, agent.steps)
            if trial.should_prune():
                raise optuna.TrialPruned
    return score


if __name__ == "__main__":
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=STEPS // 3),
    )
    study.optimize(objective, n_trials=20, catch=agents.DivergedError)
    # The best of many noisy scores is flattered, so confirm it with a sweep over fresh seeds.
    print(f"mean return {study.best_value:.0f} with {study.best_params}")
