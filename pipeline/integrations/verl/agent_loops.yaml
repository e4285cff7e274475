# verl's two agent loops, replaced under their own names by ones that record how each rollout ended.
- name: single_turn_agent
  _target_: pipeline.integrations.verl.AdmitSingleTurnAgentLoop
- name: tool_agent
  _target_: pipeline.integrations.verl.AdmitToolAgentLoop
