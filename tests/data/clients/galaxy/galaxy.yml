# Everything that would look for a server outside is off.
galaxy:
  data_dir: /home/user1/data
  managed_config_dir: /home/user1/config
  # SQLite's default of 5 s fails jobs on a busy machine.
  database_connection: sqlite:////home/user1/galaxy.sqlite?isolation_level=IMMEDIATE&timeout=120
  tool_data_table_config_path: /srv/galaxy/tables.xml
  job_config_file: /srv/galaxy/job_conf.yml
  tool_config_file: /srv/galaxy/tools.xml
  tool_sheds_config_file: /srv/galaxy/tool_sheds.xml
  dependency_resolvers: []
  tool_dependency_dir: none
  conda_auto_init: false
  conda_auto_install: false
  enable_mulled_containers: false
  enable_tool_shed_check: false
  biotools_use_api: false
  enable_celery_tasks: false
  edam_panel_views: ""
  galaxy_infrastructure_url: http://127.0.0.1:8080
  bootstrap_admin_api_key: bootstrap
  admin_users: user2@example.org
  id_secret: only-a-test
  real_system_username: username
  cleanup_job: never
