"""Match trades to prevailing quotes, and summarise spreads, price impact and VWAP bars."""

import numpy as np


def trade_costs(trade_time, price, size, venue, quote_time, bid, ask, horizon=5.0, bar_seconds=60):
    order = np.argsort(trade_time, kind="stable")
    t, price, size, venue = trade_time[order], price[order], size[order], venue[order]
    mid = (bid + ask) / 2
    now = mid[np.searchsorted(quote_time, t, side="right") - 1]
    later = mid[np.searchsorted(quote_time, t + horizon, side="right") - 1]
    side = np.where(price >= now, 1, -1)
    effective = 2e4 * side * (price - now) / now
    impact = 2e4 * side * (later - now) / now

    venues = np.unique(venue)
    report = np.empty((len(venues), 5))
    for i, code in enumerate(venues):
        here = venue == code
        report[i, :3] = np.percentile(effective[here], [5, 50, 95])
        report[i, 3] = np.average(
            np.clip(impact[here], *np.quantile(impact[here], [0.01, 0.99])), weights=size[here]
        )
        report[i, 4] = np.median(size[here])

    bars, start = np.unique((t // bar_seconds).astype(int), return_index=True)
    vwap = np.add.reduceat(price * size, start) / np.add.reduceat(size, start)
    high_low = np.log(np.maximum.reduceat(price, start) / np.minimum.reduceat(price, start))
    return venues, report, bars, vwap, np.sqrt(np.sum(high_low**2) / (4 * np.log(2)))


def _tape(n_trades, n_quotes):
    rng = np.random.default_rng(8)
    quote_time = np.r_[0, np.sort(rng.uniform(0, 23_400, n_quotes - 1))]
    mid = 80 * np.exp(np.cumsum(rng.normal(0, 0.015 / np.sqrt(n_quotes), n_quotes)))
    half = rng.uniform(0.005, 0.02, n_quotes)
    t = rng.uniform(0, 23_400, n_trades)
    price = np.interp(t, quote_time, mid) + rng.normal(0, 0.01, n_trades)
    size, venue = 100 * rng.geometric(0.3, n_trades), rng.choice([2, 3, 7, 11, 12, 19], n_trades)
    return t, price, size, venue, quote_time, mid - half, mid + half


def args_trade_costs():
    return [_tape(257, 900), (*_tape(120, 333), 120.0, 1800)]


def bench_trade_costs():
    return _tape(300_000, 700_000)
