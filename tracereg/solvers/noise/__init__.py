"""The regression's model of its noise, which is learned from the residuals of least squares.

    Cov(e_i) = v_i Σ,    e_i = ρ e_(i−1) + u_i

Σ says how the responses differ and go together, v_i how the rows differ, and ρ how each row follows
the one before. Each part is left out unless a test finds it, so that data which meet the classical
assumptions get the classical figures. `learning` has the decisions.
"""
