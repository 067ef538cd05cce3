# LiteLLM in front of a model server on port 8000, guarded by Backstop on port 7700.
# Keep backstop_hook.py in the same folder.
model_list:
  - model_name: "*"
    litellm_params:
      model: openai/*
      api_base: http://127.0.0.1:8000/v1
      api_key: os.environ/PROVIDER_KEY

litellm_settings:
  callbacks: [backstop_hook.hook]

guardrails:
  - guardrail_name: backstop
    litellm_params:
      guardrail: generic_guardrail_api
      api_base: http://127.0.0.1:7700
      api_key: os.environ/BACKSTOP_AGENT_KEY
      mode: [pre_call, post_call]
      default_on: true
      unreachable_fallback: fail_closed
      forward_messages_as_sent: true
      streaming_buffer_until_moderated: true
      extra_headers: [x-backstop-conversation]
