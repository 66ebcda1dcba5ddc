"""Learning which candidate of a family is true, one episode at a time.

An algorithm is a `strategy` that weighs the candidates' policies, given a `view` of their regret
(from the `policy_table`) and of their `information_gain`. All of this is computed on the family's
`joint_model`, from which the `simulator` samples and on which `filtering` applies Bayes' rule.
"""
